"""Draws the README's chart, from the figures in docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# Each bar's label, a text that is first found in its row, and which number of the row it takes.
BARS = [
    ("Compiled step of a small network", "**Compiled training step**", 1),
    ("16-bit products, random ragged (H200)", "16-bit, ragged", -2),
    ("GPT-2 forward pass", "Forward pass of 8", 2),
    ("float32 products", "**`float32` products**", -1),
    ("float32 conv2d", "conv2d, 32", 1),
    ("16-bit products, common shapes", "**16-bit products**", -1),
    ("16-bit products, random aligned (H200)", "16-bit, multiples of 8", -2),
    ("Attention", "**Attention**", 2),
    ("Cholesky", "Cholesky 4096", 1),
    ("eigh", "eigh 1024", 1),
]
LEFT, LONGEST, STEP = 300, 370, 22

rows = [line for line in (DOCS / "performance.md").read_text().splitlines() if line.startswith("|")]
ratios = [
    float(next(row for row in rows if key in row).strip("| ").split("|")[column].strip("* "))
    for _, key, column in BARS
]
unit = int(LONGEST / max(ratios))
bottom = 34 + STEP * len(BARS)
shapes = [
    '<rect width="100%" height="100%" fill="white"/>',
    '<text x="10" y="20" font-weight="bold">Times as fast as PyTorch, on one H100</text>',
]
for i, ((label, _, _), ratio) in enumerate(zip(BARS, ratios, strict=True)):
    y = 34 + STEP * i
    colour = "#2b6cb0" if ratio >= 1 else "#c05621"
    shapes += [
        f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
        f'<rect x="{LEFT}" y="{y}" width="{unit * ratio:.0f}" height="16" fill="{colour}"/>',
        f'<text x="{LEFT + unit * max(ratio, 1) + 6:.0f}" y="{y + 13}">{ratio:.2f}</text>',
    ]
shapes.append(f'<path d="M{LEFT + unit} 30V{bottom}" stroke="black"/>')
size = f'width="720" height="{bottom + 6}" font-family="sans-serif" font-size="13"'
(DOCS / "headline.svg").write_text(
    "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])
)
