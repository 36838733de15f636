"""Runs dashboard pages without a browser."""

from streamlit.testing.v1 import AppTest

from tests.helpers.factories import ROOT

PAGES = sorted(file.stem for file in (ROOT / "dashboard/ui/pages").glob("[!_]*.py"))


def visit_page(page="overview", **query):
    app = AppTest.from_file(str(ROOT / "dashboard/app.py"), default_timeout=120)
    app.query_params.update(query)
    return app.switch_page(f"ui/pages/{page}.py").run()


def get_page_text(app):
    elements = (*app.markdown, *app.caption, *app.info, *app.warning, *app.error)
    return " ".join(element.value for element in elements).replace("\\", "")


def assert_page_renders(page, **query):
    app = visit_page(page, **query)
    assert not app.exception and not app.error, (page, query, get_page_text(app))
    assert app.title[0].value.endswith("?"), page
    assert "nan" not in get_page_text(app).split(), page
    return app


def assert_every_page_renders(**query):
    for page in PAGES:
        assert_page_renders(page, **query)
