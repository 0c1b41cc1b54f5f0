"""The local web page. A handler parses a request, calls the library and renders a template.

``app`` maps URLs to handlers, ``context`` is what every handler receives and returns, and
``workspace`` stores all state. A handler named ``start_*`` submits its ``run_*`` task to ``jobs``.
"""
