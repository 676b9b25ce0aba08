"""Loads our templates beside Flower's, and puts our links in its navigation."""

from pathlib import Path

from tornado.template import Loader, Template

from inbox_tasks.flower import text

_OURS = Path(__file__).with_name("templates")
_PREFIX = "inbox/"


class Templates(Loader):
    def __init__(self, flowers: str) -> None:
        super().__init__(flowers, namespace={"text": text})

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:
        if name.startswith(_PREFIX):
            source = (_OURS / name.removeprefix(_PREFIX)).read_text("utf-8")
            return Template(source, name, self, autoescape="text.escaped")
        source = Path(self.root, name).read_text("utf-8")
        if name == "navbar.html":  # It has no block to extend.
            source = source.replace("</ul>", '{% include "inbox/links.html" %}</ul>', 1)
        return Template(source, name, self)
