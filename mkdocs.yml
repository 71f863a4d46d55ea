site_name: glmkit
site_description: Generalized linear models from a formula.
use_directory_urls: false # so that the pages also open from disk

theme:
  name: readthedocs
  highlightjs: false # it would load from the network
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true, pygments_lang_class: true, pygments_style: friendly }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Learn:
      - Tutorial: tutorial.md
      - Why a GLM has no error term: no-error-term.md
      - Log response or log link?: log-or-link.md
      - From R and statsmodels: from-r.md
  - Fit:
      - Fitting: fitting.md
      - Formulas: formulas.md
      - Families: families.md
      - Transformed responses: transforms.md
      - Curves: curves.md
      - Fixed effects: fixed-effects.md
      - Random effects: mixed.md
      - Smooths: smooths.md
      - Censoring and truncation: censored.md
      - Surveys: surveys.md
      - Bounds and monotone effects: constraints.md
      - Penalties: penalties.md
      - Updating: updating.md
  - Use a fit:
      - Checks: checks.md
      - Improving: improve.md
      - Comparing: comparing.md
      - Inference: inference.md
      - Prediction: prediction.md
      - Evaluation: evaluation.md
      - Rating tables and SQL: export.md
      - Pricing: pricing.md
      - Reporting a study: reporting.md
  - Files and tools:
      - Files: files.md
      - Larger than memory: scale.md
      - Command line: command-line.md
      - Saving: saving.md
      - scikit-learn: scikit-learn.md
  - Exponential families:
      - The toolkit: exponential-families.md
      - Natural form: natural-form.md
      - Generative classifiers: generative.md
  - Reference:
      - API: reference.md
      - Limits: limits.md
      - Combinations: combinations.md
      - Benchmarks: performance.md
      - Architecture: architecture.md
