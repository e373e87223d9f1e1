"""What Dagster's UI shows about assets and jobs: descriptions, counts, reasons and example rows.

Descriptions are Markdown, so any text of the user's in them is escaped. Metadata holds such text only in text and table
values, which the UI shows as they are. Nothing here writes to Dagster's event log.
"""
