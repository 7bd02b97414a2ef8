"""The changes made to a model before the runtime sees it. `ordered` lists them."""
