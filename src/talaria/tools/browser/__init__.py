"""The browser tools. Playwright and Chromium run in a sandboxed child process without direct network access."""
