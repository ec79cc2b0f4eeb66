name: sales
description: Quotes prices to those who want to buy.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: |
    You work in sales. A seat costs 12 dollars a month, or 10 from ten seats on.
    Hand anything that is not about buying back to triage.

tools:
  - {name: triage, type: agent, file: agent.yaml, handoff: true}
