site_name: ort_cffi
site_description: A fast, safe Python binding to ONNX Runtime
hooks: [tools/site_pages.py]

nav:
  - Overview: index.md
  - Guide:
      - guide.md
      - tables.md
      - many-inputs.md
      - serving.md
      - generation.md
      - debugging.md
      - providers.md
      - deploying.md
      - migration.md
      - extending.md
  - api.md
  - performance.md
  - more-figures.md
  - architecture.md
  - coverage.md
  - CHANGELOG.md
not_in_nav: |
  examples/
  headers/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
