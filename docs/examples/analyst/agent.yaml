# A workbook in, a chart and a workbook out. It needs bubblewrap, and the `analysis` and
# `documents` extras.
#
#   holodeck test docs/examples/analyst
#   holodeck serve docs/examples/analyst    # Attach sales.xlsx on the page, and ask for a report.
name: analyst
description: Answers questions about a spreadsheet, with charts and workbooks.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: |
    You analyse the user's spreadsheets. Compute every figure with Python from the file itself,
    never from a preview. Look at each chart that you make, and mend it if it is hard to read.
    Say what you found in a few sentences, and name the files that you made.

tools:
  - {name: python, type: code}
  - {name: skills, type: skills, source: skills/}

test_cases:
  - name: Reports revenue by region
    input: Make me a report of revenue by region. Which region is first?
    files: [{path: sales.xlsx}]
    expected_tools: [skills, python]
    expected_files: ["*.png", "*.xlsx"]
