# Customer support that answers from the documents in handbook/. Put your own there.
#
#   holodeck chat                  # with OPENAI_API_KEY set
#   holodeck test
#   PROVIDER=anthropic MODEL=claude-sonnet-5-5 holodeck test
name: support
description: Answers a bicycle shop's customers from its handbook

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  file: instructions.md

# The index is made on this machine, with the `local` extra. Remove this to embed with OpenAI.
embedding_provider:
  provider: local
  name: all-MiniLM-L6-v2

tools:
  - name: handbook
    type: vectorstore
    description: Searches the shop's rules on returns, delivery and warranty
    source: handbook/
    top_k: 2
    chunk_size: 100

evaluations:
  metrics:
    # Did the search find the right page? No model is needed to tell.
    - type: code
      grader: graders:found_the_page
    # Does the reply keep to what was found?
    - type: rag
      metric_type: faithfulness
      threshold: 0.8
    - type: geval
      name: correctness
      criteria: The reply agrees with the expected output and leaves out none of its facts.
      evaluation_params: [input, actual_output, expected_output]
      threshold: 0.7

test_cases_file: cases.yaml
