# Answers from a folder of notes, through the filesystem MCP server. It needs no account: npx
# (Node.js 18 or later) installs the server at the first start, and Ollama runs the model.
#
#   ollama pull qwen3
#   holodeck chat
#   holodeck test
#   PROVIDER=openai MODEL=gpt-6.1-terra holodeck test
name: notes
description: Finds answers in a team's notes

model:
  provider: ${PROVIDER:-ollama}
  name: ${MODEL:-qwen3}

instructions:
  inline: |
    You answer questions from a team's notes. List the folder "." first, then read the files that
    may hold the answer. Be brief, and name the file. You cannot change the notes.

tools:
  - name: notes
    type: mcp
    command: npx
    # The last argument is the one folder that the server may touch.
    args: [-y, "@modelcontextprotocol/server-filesystem@2026.8.31", notes]
    # What it reads is the retrieval context of the tests.
    is_retrieval: true

# The server can also write. These sections keep the agent to reading, on either backend.
openai:
  disallowed_tools: &writing [write_file, edit_file, move_file, create_directory]
claude:
  disallowed_tools: *writing

test_cases:
  - name: reads the release checklist
    input: On which day do we release?
    expected_tools:
      - name: read_text_file
        args: {path: {regex: 'releases\.md$'}}
    evaluations:
      - {type: rag, metric_type: faithfulness, threshold: 0.8}

  - name: finds a number
    input: Within how many minutes must a page be answered? Reply with the number alone.
    ground_truth: "15"
    expected_tools: [read_text_file]
    evaluations:
      - {type: standard, metric: numeric}
