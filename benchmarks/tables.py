"""Markdown tables."""


def print_row(cells):
    print(f"| {' | '.join(cells)} |")


def print_table(title, header, rows):
    print(f"### {title}\n")
    print_row(header)
    print_row(["---"] * len(header))
    for row in rows:
        print_row(row)
    print(flush=True)
