// The form with which an admin makes a study.

import { get, post } from "../api.js";
import { button, counted, field, fill, h } from "../dom.js";

export async function showNewStudy(main, signal) {
  const { tasks, readers, jobs } = await get("study-choices", {}, signal);
  const select = (choices, onchange) => h("select", { onchange }, choices.map(([value, label]) => h("option", { value }, label)));
  const number = (properties) => h("input", { type: "number", min: 1, ...properties });
  const text = (placeholder) => h("input", { placeholder });
  const box = (value, label) => h("label", {}, h("input", { type: "checkbox", value }), ` ${label}`);
  const ticked = (list) => [...list.querySelectorAll("input:checked")].map(({ value }) => value);

  const name = h("input", { required: true, maxLength: 64 });
  const task = select(Object.entries(tasks).map(([key, { title }]) => [key, title]), showTask);
  const search = h("input", { type: "search", placeholder: "Accession or name", "aria-label": "Filter the slides", oninput: filter });
  const [instructions, slides, slideCount, rounds, fault] = [h("p.quiet"), h("div.ticks", { onchange: count }), h("span.quiet"), h("div"), h("p.fault", { role: "alert" })];
  const people = h("div.ticks", {}, readers.map((each) => box(each, each)));
  const source = select([["scored", "Each slide, or the regions that it was scored in"], ["sampled", "Sampled, stratified by the model's score"], ["files", "From files"]], showSource);
  const [sample, perSlide, strata, classes] = [number(), number(), text(""), text("all")];
  const files = h("input", { type: "file", multiple: true, required: true });
  const sampling = h("fieldset", {}, field("Regions in all", sample), field("At most, per slide", perSlide), field("Upper edges of the strata", strata));
  const fromFiles = h("fieldset", {}, field("A table, or each slide's annotations", files), field("Classes of annotations", classes));
  const [roundCount, washout, seed] = [number({ value: 1, max: 10, required: true, oninput: showRounds }), number({ value: 14, min: 0, step: "any", required: true }), number({ min: 0, placeholder: "a new one" })];
  const [washoutField, submit] = [h("fieldset", {}, field("Washout between rounds (days)", washout)), h("button.primary", {}, "Make the study")];

  function showTask() {
    const { assay, instructions: words, marks, questions } = tasks[task.value];
    const fitting = jobs.filter((job) => !assay || job.assay === assay).map((job) => box(job.id, [job.accession, job.name].filter(Boolean).join(", ")));
    strata.placeholder = (marks?.scores ?? questions)[0].bins.join(", ") || "thirds";
    fill(instructions, words);
    fill(slides, fitting.length ? fitting : h("p.quiet", {}, `No slide has been scored for ${assay} yet. Upload some on the worklist.`));
    filter();
  }

  function filter() {
    for (const label of slides.querySelectorAll("label")) label.hidden = !label.textContent.toLowerCase().includes(search.value.toLowerCase());
    count();
  }

  function count() {
    fill(slideCount, `${counted(ticked(slides).length, "slide")} chosen`);
  }

  function tickShown(checked) {
    for (const input of slides.querySelectorAll("label:not([hidden]) input")) input.checked = checked;
    count();
  }

  function reveal(fieldset, isShown) {
    fieldset.hidden = fieldset.disabled = !isShown;
  }

  function showSource() {
    reveal(sampling, source.value === "sampled");
    reveal(fromFiles, source.value === "files");
  }

  function showRounds() {
    const kept = [...rounds.children];
    const kind = (i) => kept[i] ?? field(`Round ${i + 1}`, select([["blind", "Blind"], ["assisted", "Assisted: shows the model's overlay"]]));
    fill(rounds, Array.from({ length: Math.min(Math.max(roundCount.value, 1), 10) }, (_, i) => kind(i)));
    reveal(washoutField, roundCount.value > 1);
  }

  async function asked() {
    const listed = (input) => input.value.split(",").map((each) => each.trim()).filter(Boolean);
    const given = (input) => (input.value && !input.matches(":disabled") ? +input.value : undefined);
    if (!sampling.hidden && !sample.value && !perSlide.value) throw new Error("Say how many regions to draw, in all or per slide.");
    if (!ticked(slides).length) throw new Error("Choose the slides.");
    if (!ticked(people).length) throw new Error("Choose the readers.");
    if (!sampling.hidden && listed(strata).some(isNaN)) throw new Error("The strata must be numbers, such as 10, 40.");
    const plan = {
      name: name.value.trim(),
      readers: ticked(people),
      rounds: [...rounds.querySelectorAll("select")].map(({ value }) => value),
      washout_days: given(washout),
      sample: given(sample),
      per_slide: given(perSlide),
      seed: given(seed),
      strata: sampling.hidden ? [] : listed(strata).map(Number),
      roi_classes: fromFiles.hidden ? [] : listed(classes),
    };
    const regions = await Promise.all([...(fromFiles.hidden ? [] : files.files)].map(async (file) => [file.name, await base64(file)]));
    return { plan, task: task.value, jobs: ticked(slides), regions: Object.fromEntries(regions) };
  }

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      location.hash = `#/readings/${(await post("studies", await asked())).id}`;
    } catch (error) {
      fill(fault, error.message);
    }
    submit.disabled = false;
  }

  const part = (title, ...content) => h("fieldset.part", {}, h("legend", {}, title), content);
  fill(
    main,
    h(
      "form.studies.plan",
      { onsubmit },
      h("a", { href: "#/readings" }, "Reader studies"),
      h("h1", {}, "New study"),
      field("Name, which the readers see", name),
      field("Task", task),
      instructions,
      part("Slides", h("div.bar", {}, search, button("All", () => tickShown(true)), button("None", () => tickShown(false)), slideCount), slides, field("Regions", source), sampling, fromFiles),
      part("Readers", people, h("p.quiet", {}, "Each needs a token of their own: ", h("code", {}, "slidemeter token add NAME --role reader"))),
      part("Rounds", field("Number of rounds", roundCount), rounds, washoutField, field("Seed of the sample and the orders", seed)),
      fault,
      h("p.buttons", {}, submit),
    ),
  );
  for (const show of [showTask, showSource, showRounds]) show();
  name.focus();
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
