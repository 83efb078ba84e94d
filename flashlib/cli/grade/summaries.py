"""What the terminal shows of one student's marks, and of the class's mistakes."""

import collections
import textwrap
from collections.abc import Mapping

from flashlib.checks.catalogue import exercises
from flashlib.course.grade.marks import Mark, MarkSheet

MISTAKES_SHOWN = 5


def of_one_file(name: str, sheet: MarkSheet) -> str:
    """The lessons in which something was attempted, in full."""
    passes = sum(mark.is_pass for mark in sheet.marks.values())
    heading = f"{name}: {passes} of {len(sheet.marks)} passed"
    verdicts = {mark.verdict for mark in sheet.marks.values()}
    if len(sheet.marks) > 1 and len(verdicts) == 1 and not passes:
        lines = [f"every exercise: {verdicts.pop()}"]
    else:
        begun = {exercises()[n].lesson for n, mark in sheet.marks.items() if mark.is_attempt}
        is_whole_course = len(sheet.marks) == len(exercises())
        lines = [
            f"{n}: {mark.verdict}"
            for n, mark in sheet.marks.items()
            if exercises()[n].lesson in begun or not is_whole_course
        ]
    lines += [f"note: {remark}" for remark in sheet.remarks]
    return "\n".join([heading, *(textwrap.indent(line, "    ")[2:] for line in lines)])


def of_the_class(sheets: Mapping[str, MarkSheet]) -> str:
    """Each mistake counts once for a file, in however many exercises it was made."""
    files = collections.defaultdict(set)
    places: dict[str, dict[str, str]] = collections.defaultdict(dict)  # the words, by exercise
    for name, sheet in sheets.items():
        for exercise, mark in sheet.marks.items():
            for mistake, words in _in_words(mark).items():
                files[mistake].add(name)
                places[mistake].setdefault(exercise, words)
    for mixture in ("unnamed", "raises"):  # each is many different mistakes
        files.pop(mixture, None)
    if not files:
        return "Commonest mistakes: the checks named none."
    lines = ["Commonest mistakes:"]
    for mistake in sorted(files, key=lambda mistake: -len(files[mistake]))[:MISTAKES_SHOWN]:
        words = next(iter(places[mistake].values()))
        where = ", ".join(places[mistake])
        lines.append(f"  {len(files[mistake])} of {len(sheets)}, in {where} ({mistake}): {words}")
    return "\n".join(lines)


def _in_words(mark: Mark) -> dict[str, str]:
    """By its short name, what the learner was told of each mistake."""
    diagnosis = mark.verdict.removeprefix("failed: ").partition("\n")[0]
    parts = diagnosis.split(" Also: ")
    if len(parts) == len(mark.mistakes):
        return dict(zip(mark.mistakes, parts, strict=True))
    return dict.fromkeys(mark.mistakes, diagnosis)
