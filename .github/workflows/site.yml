# Publishes the course to GitHub Pages. docs/site.md says how to turn that on in a fork.
name: site

on:
  push:
  workflow_dispatch:

permissions:
  contents: read

# One deployment at a time. By branch, so that a push elsewhere displaces none that is waiting.
concurrency:
  group: pages-${{ github.ref }}

jobs:
  build:
    if: github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v4
      - uses: actions/configure-pages@v5 # fails at once if Pages is off
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/cache@v4
        with:
          path: |
            .site-frames
            ~/.cache/huggingface/hub
          key: site-${{ hashFiles('notebooks/**', 'flashlib/**', 'tools/site/**', 'constraints.txt') }}
          restore-keys: site-
      - run: make site PYTHON=python3.13
        env:
          SOLUTIONS: ${{ vars.SITE_SOLUTIONS || 'yes' }}
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
