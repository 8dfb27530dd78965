site_name: heckselect
strict: true
theme: readthedocs
use_directory_urls: false
nav:
  - Start: index.md
  - Using it:
      - Models: models.md
      - Formulas and data: formulas.md
      - Inference: inference.md
      - After the fit: after-the-fit.md
      - Tables for a paper: tables.md
      - Saving and loading: saving.md
      - From Stata and R: stata-and-r.md
  - Further models:
      - Beyond normal errors: families.md
      - The population: population.md
      - Treatment effects: treatment.md
      - Panels and endogenous regressors: panels.md
      - Neural indices: neural.md
      - Images and your own networks: neural-images.md
      - scikit-learn: sklearn.md
      - Large data: large-data.md
  - Evidence:
      - Real outcomes: real-outcomes.md
      - Validation: validation.md
      - Neural studies: neural-studies.md
      - Table 1: table1.md
      - Speed: speed.md
  - Details:
      - Statistical methods: methods.md
      - Numerical methods: numerics.md
      - The file format: file-format.md
      - Architecture: architecture.md
      - Reference: reference.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
