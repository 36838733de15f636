"""The Streamlit side: pages, controls, URL state and live models."""
