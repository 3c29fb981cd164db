"""The style sheet and the script of the scan page."""

STYLE = """
:root { color-scheme: light dark; --ink: #1d2329; --soft: #5d6873; --paper: #fff; --well: #f3f5f7; --line: #dce1e6;
  --accent: #2469b3; --bad: #b3372b; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ec; --soft: #9ba6b1; --paper: #15191d; --well: #20262c;
  --line: #343d46; --accent: #6cb0f5; --bad: #ff9184; } }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body { margin: 0 auto; max-width: 1180px; padding: 0 20px 60px; font: 15px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); overflow-wrap: anywhere; }
nav { position: sticky; top: 0; z-index: 2; display: flex; flex-wrap: wrap; gap: 4px 20px; padding: 10px 0;
  background: var(--paper); border-bottom: 1px solid var(--line); }
a { color: var(--accent); text-decoration: none; }
h1 { font-size: 24px; } h2 { font-size: 19px; margin: 36px 0 10px; scroll-margin-top: 56px; }
h3 { font-size: 15px; margin: 0 0 6px; }
.soft, dt, figcaption { color: var(--soft); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 3px 20px; } dd { margin: 0; }
pre { padding: 10px 14px; border-radius: 6px; background: var(--well); white-space: pre-wrap; user-select: all; }
input { width: 100%; max-width: 340px; margin-bottom: 10px; padding: 6px 10px; font: inherit; }
details { border-top: 1px solid var(--line); } summary { padding: 9px 0; font-weight: 600; cursor: pointer; }
summary span { margin-left: 8px; font-weight: 400; color: var(--bad); }
article { margin-bottom: 8px; padding: 10px 12px; border-radius: 6px; background: var(--well);
  content-visibility: auto; contain-intrinsic-size: auto 170px; }
article p { margin: 0 0 6px; } article ul { margin: 6px 0 0; padding-left: 18px; font-size: 13px; }
.strip { display: flex; flex-wrap: wrap; gap: 10px 14px; }
figure { margin: 0; width: 132px; font-size: 12px; } figure.pair { width: 196px; }
figure div { display: flex; gap: 4px; }
img { width: 128px; height: 128px; object-fit: contain; background: var(--line); image-rendering: pixelated; }
.pair img { width: 96px; height: 96px; } img.smooth { image-rendering: auto; }
.findings article { flex: 1 1 340px; } .findings article:has(figure:nth-child(3)) { flex-basis: 100%; }
.cards, .findings { display: flex; flex-wrap: wrap; gap: 0 8px; }
.cards article { max-width: 100%; contain-intrinsic-size: auto 220px auto 190px; }
.cards h3 { width: 0; min-width: 100%; }
.scroll { max-height: 70vh; overflow: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 10px; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap; }
th:first-child, td:first-child { min-width: 120px; text-align: left; white-space: normal; }
thead th { position: sticky; top: 0; background: var(--paper); } td.none { color: var(--bad); }
td:last-child { width: 35%; } td i { display: block; height: 10px; min-width: 1px; background: var(--accent); }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 24px; }
svg { width: 100%; max-width: 560px; } svg path { stroke: var(--line); }
svg text { font-size: 11px; fill: var(--soft); text-anchor: middle; } svg .up { text-anchor: end; }
svg rect, svg circle { fill: var(--accent); } svg circle { fill-opacity: .55; }
"""

SCRIPT = """
for (const box of document.querySelectorAll("input[data-filters]")) {
  box.hidden = false;
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase();
    for (const item of document.querySelectorAll(box.dataset.filters))
      item.hidden = !item.firstElementChild.textContent.toLowerCase().includes(wanted);
  });
}
"""
