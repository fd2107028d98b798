site_name: permission-system
site_description: A permission gate and event bus for AI agents
site_dir: build/site
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: |
  /site_*.py
  __pycache__/

hooks: [docs/site_hooks.py]
watch: [CHANGELOG.md, permission_system, hookspecs]
extra_css: [site.css]

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  icon:
    logo: material/shield-check
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,:()`"]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [., hookspecs, forwarding]
          options:
            preload_modules: [permission_system, permission_hookspecs]
            extensions: [docs/site_griffe.py]
            docstring_style: null
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Start:
      - Introduction: index.md
      - getting-started.md
      - tutorials/coding-agent.md
      - tutorials/plugin.md
      - tutorials/service.md
  - Coding agents:
      - hosts/README.md
      - hosts/hooks.md
      - hosts/claude-code.md
      - hosts/codex.md
      - hosts/gemini.md
      - hosts/copilot.md
      - hosts/opencode.md
      - hosts/pi.md
      - hosts/tools.md
  - Policy:
      - policy.md
      - effects.md
      - conditions.md
      - importing.md
  - Answering:
      - inbox.md
      - grants.md
      - answers.md
      - page.md
      - history.md
      - away.md
      - chat.md
      - steering.md
      - terminals.md
  - Your own agent:
      - library.md
      - hosts/adapters.md
      - hosts/functions.md
      - hosts/pydantic-ai.md
      - hosts/openai-agents.md
      - hosts/langchain.md
      - hosts/claude-agent-sdk.md
      - hosts/mcp.md
      - subagents.md
  - Plugins and events:
      - plugins.md
      - events.md
      - services.md
      - audit.md
      - opentelemetry.md
      - testing.md
      - hosts/adding.md
  - Services and deployment:
      - durable.md
      - hosts/pausing.md
      - web-service.md
      - tenants.md
      - deployment.md
      - remote-agents.md
      - threat-model.md
  - Reference:
      - glossary.md
      - reference/commands.md
      - Python API:
          - reference/api.md
          - reference/sessions.md
          - reference/policy.md
          - reference/inbox.md
          - reference/steering.md
          - reference/events.md
          - reference/plugins.md
          - reference/hosts.md
          - reference/adapters.md
          - reference/client.md
      - http.md
      - forwarding.md
  - Project:
      - changelog.md
      - performance.md
      - architecture.md
      - contributing.md
