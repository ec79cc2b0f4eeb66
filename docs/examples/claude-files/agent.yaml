# A Claude agent that reads and writes the files in workspace/, and nothing outside it.
#
#   holodeck chat                  # with ANTHROPIC_API_KEY set
#   holodeck test
name: minutes
description: Keeps the list of actions from a team's meetings

model:
  provider: anthropic
  name: claude-sonnet-5-5

instructions:
  inline: |
    You look after a team's minutes, which are in meetings/. Read them before you answer, and never
    change them. Keep the open actions in actions.md, one on a line, as "- [ ] owner: action".
    Leave out an action that a later meeting reports as done.

claude:
  working_directory: workspace
  file_system: {read: true, write: true, edit: true}
  # With `manual`, chat asks before each change, and a test, with nobody to ask, is denied it.
  permission_mode: acceptEdits
  max_turns: 15

test_cases:
  - name: finds a decision
    input: How many euros did we set aside for the launch? Reply with the number alone.
    ground_truth: "12000"
    evaluations:
      - {type: standard, metric: numeric, accept_thousands_separators: true}

  - name: writes the open actions
    input: Write actions.md afresh from the minutes.
    expected_tools:
      - name: Write
        args: {file_path: {regex: 'actions\.md$'}}
    turn_config:
      open: [pricing page, press release]
      done: [venue]
    evaluations:
      - {type: code, grader: "graders:lists_open_actions"}
