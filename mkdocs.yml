site_name: egt_dgl
site_description: Fast sparse attention for graphs, with any activation
site_dir: build/site
use_directory_urls: false  # so that the built pages open without a server
exclude_docs: /tools/
extra_css: [style.css]
hooks: [docs/tools/hooks.py]

nav:
  - Home:
      - index.md
      - install.md
      - Changes: CHANGELOG.md
  - Tutorials:
      - tutorials/layer.md
      - tutorials/speed-up.md
      - tutorials/paper.md
      - tutorials/own-data.md
      - tutorials/tables.md
  - How-to guides:
      - Build models:
          - guides/attention.md
          - guides/activations.md
          - guides/scores.md
          - guides/layers.md
          - guides/gates.md
      - Speed up a model:
          - guides/convert.md
          - guides/pyg.md
          - guides/dgl.md
      - Predict on your own data:
          - guides/data.md
          - guides/reading.md
          - guides/training.md
          - guides/links.md
          - guides/tables.md
      - Run experiments:
          - guides/studies.md
  - Reference:
      - reference/attention.md
      - reference/layers.md
      - reference/interop.md
      - reference/datasets.md
      - reference/training.md
      - reference/commands.md
      - reference/settings.md
      - reference/formats.md
  - Background:
      - Results: results/reference/README.md
      - analysis.md
      - performance.md
      - architecture.md
not_in_nav: |
  /results/
  /src/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: { warn_missing_types: false } # for the options that read_dataset takes as keywords
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_bases: false
            show_overloads: false
            filters: ["!^_"]
