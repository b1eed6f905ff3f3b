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
  - Manual:
      - auto.md
      - parameters.md
      - trees.md
      - objectives.md
      - metrics.md
      - ranking.md
      - evaluation.md
      - transformations.md
      - research.md
      - compilation.md
      - data.md
      - scaling.md
      - files.md
      - explaining.md
      - sklearn.md
      - serving.md
      - onnx.md
      - differences.md
      - lightgbm.md
  - reference.md
  - The project:
      - performance.md
      - architecture.md
      - contributing.md
      - changelog.md
