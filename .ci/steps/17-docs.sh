# The manual builds as a site, with no broken link and no faulty docstring.
.venv/bin/mkdocs build --strict --site-dir "$work/docs"
