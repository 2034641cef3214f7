# page.inc is page/page.html with its style and scripts in place, for explain.c.
read_files(style page/page.css)
read_files(script page/elements.js page/graph.js page/roofline.js page/details.js page/main.js)
read_files(template page/page.html)
string(CONFIGURE "${template}" page @ONLY)
embed_text(page.inc "${page}")
