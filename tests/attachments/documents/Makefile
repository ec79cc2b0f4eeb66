# Makes the sample documents from their sources, with LibreOffice and LaTeX.
all: columns.pdf form.pdf contract.docx contract.pdf prices.xlsx plan.pptx

%.pdf: %.tex
	pdflatex -interaction=batchmode $< && rm -f $*.aux $*.log $*.out
%.pdf: %.fodt
	soffice --headless --convert-to pdf $<
%.docx: %.fodt
	soffice --headless --convert-to docx $<
%.xlsx: %.fods
	soffice --headless --convert-to xlsx $<
%.pptx: %.fodp
	soffice --headless --convert-to pptx $<
