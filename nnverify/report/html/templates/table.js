// Filters and sorts a listing, and lays out only a few of its rows at a time.
for (const listing of document.querySelectorAll(".listing")) {
  const [search, choice, status, more, body] =
    ["input", "select", "output", ".more", "tbody"].map(selector => listing.querySelector(selector));
  const step = Number(listing.dataset.step), rows = [...body.rows], headings = listing.querySelectorAll("th");
  const texts = new Map(rows.map(row => [row, row.textContent.toLowerCase()]));
  const collator = new Intl.Collator("en", {numeric: true});

  const show = limit => {
    const words = search.value.toLowerCase().split(/\s+/);
    const matches = rows.filter(row =>
      (!choice.value || row.dataset.kind === choice.value) && words.every(word => texts.get(row).includes(word)));
    const shown = matches.slice(0, limit);
    for (const row of shown) row.hidden = false;
    body.replaceChildren(...shown);
    status.value = `Showing ${shown.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")}`;
    more.hidden = shown.length === matches.length;
  };

  const sort = heading => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1, key = row => row.cells[heading.cellIndex].textContent;
    const compare = heading.classList.contains("number") ? (a, b) => (Number(a) || 0) - (Number(b) || 0) : collator.compare;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    rows.sort((a, b) => sign * compare(key(a), key(b)));
    show(step);
  };

  for (const heading of headings) heading.onclick = () => sort(heading);
  search.oninput = choice.onchange = () => show(step);
  more.onclick = () => show(2 * body.rows.length);
  show(step);
}
