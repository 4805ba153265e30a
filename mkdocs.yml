site_name: jaxfold
theme: readthedocs
nav:
  - Start: index.md
  - methods.md
  - input.md
  - folding.md
  - bootstrap.md
  - inference.md
  - tensor-responses.md
  - embedding.md
  - saving.md
  - table-s1.md
  - performance.md
  - accuracy.md
  - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
