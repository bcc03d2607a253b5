"""HTML pages that need no other file, and keep users' text as text."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(package: str, template: str, **content: object) -> str:
    loader = PackageLoader(f"fieldlens.{package}", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(content)
