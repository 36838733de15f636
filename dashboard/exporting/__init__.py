"""Figures, tables and reports as files. Nothing here imports Streamlit or torch."""
