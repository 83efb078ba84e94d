"""Small schedules, written in libtpu's notation, whose cycles can be counted by eye."""

import dataclasses

import numpy as np
import pytest

from flashlib.measure import CHIPS
from flashlib.measure.compiler import replay as replay_module
from flashlib.measure.compiler.hlo import Buffer
from flashlib.measure.compiler.schedule import UnreadableDump

# A second is a cycle, and HBM moves one granule in it.
CHIP = dataclasses.replace(CHIPS["v5e"], hertz=1, hbm_rate=32)
IDLE = "%v1_v1 = vadd.f32 %v1_v1, %v1_v1"
SLOTS = [IDLE] * 4


def replay(*bundles, operands=()):
    text = "\n".join(f"{hex(n) if n else 0}   :  {{ {body} }}" for n, body in enumerate(bundles))
    return replay_module.replay(text, operands, CHIP)


def load(granules, guard="", flag="[#allocation1]"):
    return f"%9 = dma.hbm_to_vmem [thread:$0] {guard}, /*hbm=*/%s8_s8, {granules}, %s9_s9, {flag}"


def wait(granules, flag="[#allocation1]"):
    return f"%9 = dma.done.wait {flag}, {granules}"


def test_a_loop_runs_its_body_and_its_delay_slots_each_time():
    cost = replay(
        "%s1_s0 = smov 0",
        "%s2_s0 = sadd.s32 1, %s1_s0",
        "%p3_p0 = scmp.ge.s32.totalorder %s2_s0, 10",
        "%4 = sbr.rel (!%p3_p0) target bundleno = 1 (0x1), region = 2",
        *SLOTS,
    )
    assert cost.seconds == 1 + 10 * 7


@pytest.mark.parametrize(("work", "cycles"), [(0, 101), (50, 101), (150, 152)])
def test_a_dma_hides_behind_work_and_is_waited_for_otherwise(work, cycles):
    cost = replay(load(100), *[IDLE] * work, wait(100))
    assert (cost.seconds, cost.traffic) == (cycles, 3200)


def test_dmas_share_the_hbm_and_one_wait_can_cover_both():
    assert replay(load(100), load(60), wait(160)).seconds == 161


@pytest.mark.parametrize(
    ("instruction", "granules"),
    [
        ("ssub.s32 %s1_s0, 4294967290", 5),
        ("smin.u32 %s1_s0, 7", 7),
        ("smax.s32 %s1_s0, 7", 7),
        ("sshrl.u32 %s1_s0, 29", 7),
        ("smul.u32 %s1_s0, 4294967293", 3),
        ("sand.u32 %s1_s0, 6", 6),
    ],
)
def test_arithmetic_wraps_at_32_bits_and_knows_its_signs(instruction, granules):
    assert (
        replay("%s1_s0 = smov 4294967295", f"%s2_s1 = {instruction}", load("%s2_s1")).traffic
        == 32 * granules
    )


def test_comments_may_nest_and_span_lines():
    check = "%7 = shalt.err /* bounds of dma /*hbm=*/%s8_s8, 64\nhlo: kernel\n */"
    assert replay(check, load(2)).traffic == 64


def test_a_bundle_reads_before_it_writes():
    swap = "%s3_s0 = smov %s2_s1  ;;  %s4_s1 = smov %s1_s0"
    assert replay("%s1_s0 = smov 1  ;;  %s2_s1 = smov 2", swap, load("%s4_s1")).traffic == 32


TABLE_DRIVEN = (
    "%s1_s0 = inlined_call_operand.smem [shape: s32[2], index: 0, kind: input]",
    "%s2_s1 = sld [smem:[%s1_s0 + $0x1]]",
    "%p3_p0 = scmp.gt.s32.totalorder %s2_s1, 0",
    load(10, guard="(%p3_p0)"),
)
TABLE = Buffer("s32", (2,), "0:T(128)")


@pytest.mark.parametrize(("table", "traffic"), [([0, 1], 320), ([1, -1], 0)])
def test_a_table_decides_what_is_fetched(table, traffic):
    assert replay(*TABLE_DRIVEN, operands=[(TABLE, np.array(table))]).traffic == traffic


def test_a_branch_on_unknown_data_gives_no_estimate():
    with pytest.raises(UnreadableDump, match="branches on data"):
        replay(*TABLE_DRIVEN, operands=[(TABLE, None)])


def test_an_endless_loop_gives_no_estimate(monkeypatch):
    monkeypatch.setattr(replay_module, "MAX_STRETCHES", 100)
    with pytest.raises(UnreadableDump, match="too long"):
        replay(IDLE, "%4 = sbr.rel target bundleno = 0 (0x0)", *SLOTS)


@pytest.mark.parametrize("text", ["", "a new format", "0   :  { }\n0x2   :  { }"])
def test_a_dump_that_cannot_be_read_gives_no_estimate(text):
    with pytest.raises(UnreadableDump):
        replay_module.replay(text, [], CHIP)
