"""All that only a searcher needs. Nothing outside imports it but the command line.

| Part | Job |
|---|---|
| scoring.py | What search asks of a model, and which model it gets |
| reading/ | An export becomes documents |
| language/ | Sentences, terms, claims and Boolean queries |
| index/ | What is stored, tantivy, the retriever, the filters, the ranking and the synonyms |
| charts/ | A claim chart's cells, page and workbook |
| review/ | A searcher's marks, searches and decisions, and the order of reading |
| api.py | `Index`, which joins them |
| web/ | The server, the reranker and the workbench |

Each part imports only those above it.
"""
