"""Sphinx's settings."""

project = html_title = "flashlib"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
extensions += [f"tools.site.{name}" for name in ("extension", "reference", "search_index")]
templates_path = ["templates"]
pygments_dark_style = "github-dark"
highlight_language = "text"
smartquotes_action = "q"  # dashes are left alone, for the sake of --flags

myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4

default_role = "literal"  # as backticks mean in Markdown
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = add_module_names = toc_object_entries = False
maximum_signature_line_length = 80

html_theme = "furo"
html_theme_options: dict[str, object] = {"top_of_page_buttons": []}
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["course.css"]
html_js_files = [
    (f"{name}.js", {"defer": "defer"})
    for name in ("element", "folds", "widgets", "lightbox", "scrolling", "highlight")
]
html_additional_pages = {"search": "search.html"}
html_use_index = html_domain_indices = html_copy_source = html_show_copyright = False
