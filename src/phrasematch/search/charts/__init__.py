"""A claim set against documents: the cells, and the page or workbook that shows them."""
