site_name: jaxbandits
site_description: Batched multi-armed-bandit simulation in JAX

nav:
  - Overview: index.md
  - tutorial.md
  - Guides:
      - environments.md
      - data.md
      - policies.md
      - settings.md
      - results.md
      - records.md
      - sweeps.md
      - tuning.md
      - extending.md
      - own-environment.md
      - papers.md
      - check.md
  - Concepts:
      - regret.md
      - engines.md
      - randomness.md
      - precision.md
      - backends.md
      - performance.md
      - architecture.md
  - API reference:
      - api-simulation.md
      - api-environments.md
      - api-policies.md
      - api-tuning.md
      - api-protocols.md
      - api-bounds.md
      - api-plot.md
      - api-families.md
      - api-ops.md

# A strict build fails on warnings, so these make it fail on a page or a link that leads nowhere.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css:
  - style.css

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.magiclink
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - scripts/manual_formulas.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/manual_docstrings.py]
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
