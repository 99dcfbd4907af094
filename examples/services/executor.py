"""A tool executor. The package does the mutual TLS, the deadlines and the draining."""

import reins


@reins.tool(effect="read", trusted_output=True)
def count_words(text: str) -> int:
    """Counts the words of a text.

    Args:
        text: The text, in a language that puts spaces between its words
    """
    return len(text.split())


if __name__ == "__main__":
    reins.serve([count_words], tenants="all")
