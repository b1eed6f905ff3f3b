site_name: jboost
strict: true
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - installing.md
  - Tutorials:
      - tutorials/first-model.md
      - tutorials/csv-to-server.md
      - tutorials/constraints-and-offsets.md
      - tutorials/research.md
  - Training:
      - auto.md
      - data.md
      - objectives.md
      - metrics.md
      - evaluation.md
      - ranking.md
      - trees.md
      - scaling.md
      - dask.md
  - Using a model:
      - explaining.md
      - files.md
      - serving.md
  - Other libraries:
      - porting.md
      - sklearn.md
      - integrations.md
  - Working in JAX:
      - transformations.md
      - research.md
      - compilation.md
  - Reference:
      - parameters.md
      - reference.md
      - file-format.md
  - The project:
      - performance.md
      - architecture.md
      - contributing.md
      - changelog.md
