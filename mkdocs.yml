# `make docs` builds the manual into site/, and `mkdocs serve` shows it while you edit.
site_name: Latchwork
site_description: LLM agents with approvals, budgets and a full record.

# Any warning fails the build, including a broken link or anchor and a page that is not in `nav`.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The hook adds each file outside docs/ that a page links to, under repository/.
hooks: [scripts/site_hooks.py]
not_in_nav: /repository/
watch: [latchwork]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/site_hooks.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - concepts.md
      - choosing.md
      - install.md
      - examples.md
      - payables.md
      - cli.md
  - Build:
      - agents.md
      - tools.md
      - approvals.md
      - slack.md
      - waits.md
      - guards.md
      - models.md
      - clouds.md
      - pipelines.md
      - mcp.md
      - toolsets.md
      - adapters.md
      - pydantic-ai.md
      - openai-agents.md
      - langgraph.md
      - testing.md
  - Run:
      - runs.md
      - console.md
      - inbox.md
      - events.md
      - chat.md
      - record.md
  - Operate:
      - auth.md
      - teams.md
      - tenants.md
      - deployment.md
      - operations.md
      - capacity.md
      - scale.md
      - telemetry.md
  - Reference:
      - reference/python.md
      - reference/rest.md
      - reference/cli.md
      - reference/settings.md
      - reference/stop-reasons.md
  - Project:
      - Promises and limits: repository/README.md
      - performance.md
      - crashes.md
      - verification.md
      - releases.md
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - repository/ARCHITECTURE.md
