// The layout of report.pdf. All content comes as JSON strings, which Typst never reads as markup.
#let report = json(bytes(sys.inputs.report))
#let colour = rgb(report.colour)
#let grey = rgb("#566073")
#let quiet(body) = text(size: 8pt, fill: grey, body)
#let framed(fill, body) = block(width: 100%, inset: 7pt, fill: rgb(fill), body)
#let shortened(name) = {
  let letters = name.clusters()
  box(if letters.len() > 28 { letters.slice(0, 27).join() + "…" } else { name })
}
#let listed(rows, columns, align: left, headed: false) = table(
  columns: columns,
  align: align,
  inset: (x: 3pt, y: 3.5pt),
  stroke: (bottom: 0.3pt + rgb("#d5dae2"), rest: none),
  ..if headed { (table.header(..rows.first().map(quiet)),) },
  ..rows.slice(int(headed)).flatten(),
)
#let numbers(rows, headed: false) = listed(
  rows,
  (if headed { 1.5fr } else { 3fr },) + (1fr,) * (rows.first().len() - 1),
  align: (x, y) => if x == 0 { left } else { right },
  headed: headed,
)

#set document(title: report.title + ", " + report.stage)
#set text(font: ("DejaVu Sans", "Noto Sans CJK JP"), size: 9pt, fill: rgb("#1c2330"))
#set par(spacing: 0.9em)
#show heading: set text(size: 11pt)
#show heading: set block(above: 1.6em, below: 0.7em)
// A long word may break anywhere, so that it stays on the page.
#show regex("[!-~]{66,}"): word => word.text.clusters().join(sym.zws)
#set page(
  paper: "a4",
  margin: (x: 18mm, top: 28mm, bottom: 20mm),
  header: block(width: 100%, inset: 6pt, fill: colour, text(fill: white)[
    #strong(upper(report.stage)) #h(1fr) #shortened(report.accession) · #shortened(report.slide)
  ]),
  footer: context quiet[
    #report.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)
  ],
)

#text(size: 14pt, strong(report.title))

#if report.why_not != none { framed("#fdeeec")[*This result does not stand:* #report.why_not.] }
#listed(report.facts.map(((label, value)) => (text(fill: grey, label), value)), (28mm, 1fr))
#framed("#fff9e5", report.limits)
#if report.shortfall != none { framed("#fdeeec", strong(report.shortfall)) }

#if report.main != () {
  block(above: 1.4em, below: 1.4em, grid(
    columns: (1fr,) * calc.min(report.main.len(), 4),
    gutter: 10pt,
    ..report.main.map(((label, value)) => [#text(size: 17pt, strong(value)) \ #quiet(label)]),
  ))
}
#for call in report.calls { par(strong(call)) }
#for basis in report.bases { par(quiet(basis)) }
#list(..report.notes)

#if report.pictures != () {
  heading[Overview]
  grid(
    columns: (1fr,) * calc.min(report.pictures.len(), 2),
    gutter: 8pt,
    ..report.pictures.map(((svg, caption)) => block(breakable: false, {
      image(bytes(svg), format: "svg", width: 100%, height: 70mm, fit: "contain")
      align(center, quiet(for piece in caption {
        if type(piece) == str [#piece] else { text(fill: rgb(..piece), "■") }
      }))
    })),
  )
}
#if report.values != () { heading[Values]; numbers(report.values) }
#if report.classes != () { numbers(report.classes, headed: true) }
#if report.parts != () { heading(report.parts_title); numbers(report.parts, headed: true) }
#if report.changes != () {
  heading[Changes in review]
  text(size: 8pt, listed(report.changes, (auto, 1fr, auto, 2fr)))
}
#heading[How this was made]
#quiet(listed(report.provenance, (20mm, 1fr)))
