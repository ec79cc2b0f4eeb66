name: "hello"
description: A friendly assistant that can tell the time.

model:
  provider: local
  name: HuggingFaceTB/SmolLM2-360M-Instruct

instructions:
  inline: You are a friendly assistant. Keep your answers short.

tools:
  - name: get_time
    type: function
    file: tools.py
    function: get_time

test_cases:
  - name: Uses the clock
    input: What time is it?
    expected_tools: [get_time]
