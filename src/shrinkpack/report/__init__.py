"""Results for people: tables, contact sheets and the HTML page."""
