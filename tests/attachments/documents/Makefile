# Makes the sample documents from their sources, with LibreOffice and LaTeX.
all: columns.pdf form.pdf order.pdf contract.docx prices.xlsx plan.pptx

%.pdf: %.tex
	pdflatex -interaction=batchmode $< && rm -f $*.aux $*.log $*.out
%.pdf: %.html
	soffice --headless --convert-to pdf:writer_web_pdf_Export $<
%.docx: %.fodt
	soffice --headless --convert-to docx $<
%.xlsx: %.fods
	soffice --headless --convert-to xlsx $<
%.pptx: %.fodp
	soffice --headless --convert-to pptx $<
