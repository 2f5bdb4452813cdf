site_name: disaster-mmsa
site_dir: build/site
strict: true
theme:
  name: mkdocs
  highlightjs: false
hooks: [docs/scripts/site.py]
exclude_docs: scripts/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: figures/*
nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Research:
      - data.md
      - Where to get data sets: data/README.md
      - labels.md
      - backbones.md
      - training.md
      - experiments.md
      - notebooks.md
      - figures.md
      - paper.md
  - Relief work:
      - collecting.md
      - prediction.md
      - brief.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - commands.md
      - python.md
      - glossary.md
      - stores.md
      - store-format.md
      - development.md
      - CHANGELOG.md
