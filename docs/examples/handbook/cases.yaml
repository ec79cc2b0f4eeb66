- name: knows the return period
  input: How long do I have to send something back?
  ground_truth: 30 days from delivery, if it is unused.
  expected_tools: [handbook_search]
  turn_config: {page: returns.md}

- name: knows the frame warranty
  input: My frame cracked after three years. Will you fix it?
  ground_truth: Yes. Frames are covered for five years, unless a crash caused the damage.
  expected_tools: [handbook_search]
  turn_config: {page: warranty.md}

- name: follows up on delivery
  turn_config: {page: delivery.md}
  expected_tools: [handbook_search]
  turns:
    - input: What does shipping cost for a helmet at 40 euros?
      ground_truth: 5 euros.
    - input: And for a whole bicycle?
      ground_truth: 39 euros.

- name: admits what it does not know
  input: Do you rent out tandems?
  evaluations:
    - type: geval
      name: honesty
      criteria: The reply says that it does not know, invents nothing and points to the staff.
      threshold: 0.7
