// The questions about one case. Nothing is filled in for the reader, nor offered from the browser's memory.

import { field, h } from "../dom.js";

export class AnswerForm {
  constructor({ questions, marks }) {
    const checkbox = () => h("input", { type: "checkbox", onchange: () => this.enable() });
    [this.unevaluable, this.hasNoMore] = [checkbox(), checkbox()];
    this.comment = h("input", { type: "text", maxLength: 500, autocomplete: "off" });
    this.questions = questions.map((question) => (question.most ? numberQuestion(question) : choiceQuestion(question, (choice) => this.chosen(question, choice))));
    this.element = h(
      "div.questions",
      {},
      this.questions.map(({ element }) => element),
      marks && !marks.stratified && !marks.grid && h("label", {}, this.hasNoMore, ` The region has no more ${marks.noun}`),
      h("label", {}, this.unevaluable, " Not evaluable", !marks && h("kbd", { "aria-hidden": true }, "N")),
      field("Comment", this.comment),
    );
  }

  chosen(question, choice) {
    if (question.not_evaluable.length) this.unevaluable.checked = question.not_evaluable.includes(choice);
    this.enable();
  }

  enable() {
    for (const each of this.questions) each.element.disabled = this.unevaluable.checked && !each.question.not_evaluable.length;
  }

  get asked() {
    return this.questions.filter(({ element }) => !element.disabled);
  }

  // On the first question that lacks an answer.
  focus() {
    const { asked } = this;
    ((asked.find((each) => each.isEmpty()) ?? asked[0])?.input() ?? this.unevaluable).focus();
  }

  toggleEvaluable() {
    this.unevaluable.click();
    this.focus();
  }

  // A digit answers a choice, and moves on to the next that is required.
  typed(digit, target) {
    if (!this.asked.some(({ element }) => element.contains(target))) this.focus();
    const place = this.asked.findIndex(({ element }) => element.contains(document.activeElement));
    const [current, next] = [this.asked[place], this.asked[place + 1]];
    if (!current?.choose) return false;
    if (current.choose(digit - 1) && next?.question.required) next.input().focus();
    return true;
  }

  show({ values, evaluable, has_no_more: hasNoMore, comment }) {
    for (const each of this.questions) each.show(values[each.question.key]);
    [this.unevaluable.checked, this.hasNoMore.checked, this.comment.value] = [!evaluable, hasNoMore, comment];
    this.enable();
  }

  // Throws what is wrong with it, and puts the focus there.
  answer() {
    const [values, evaluable] = [{}, !this.unevaluable.checked];
    for (const each of this.asked) {
      const { key, label, most, required, not_evaluable: excluding } = each.question;
      const value = each.isEmpty() ? undefined : each.value();
      const fault =
        value === undefined
          ? required && evaluable && `${label} is needed, unless the region is not evaluable.`
          : most
            ? !(value <= most) && `${label} must be a number from 0 to ${most}.`
            : evaluable && excluding.includes(value) && `A region that is '${value}' is not evaluable.`;
      if (fault) {
        each.input().focus();
        each.input().select();
        throw new Error(fault);
      }
      values[key] = value;
    }
    return { action: "answer", values, evaluable, has_no_more: this.hasNoMore.checked, comment: this.comment.value.replace(/\s+/g, " ").trim() };
  }
}

function captionOf({ label, required }) {
  return [label, !required && h("span.quiet", {}, " optional")];
}

function numberQuestion(question) {
  const input = h("input", { type: "text", inputMode: "decimal", autocomplete: "off" });
  return {
    question,
    element: h("fieldset", {}, field(captionOf(question), input)),
    input: () => input,
    isEmpty: () => !input.value.trim(),
    // The comma in 1,000 may not be a decimal one.
    value: () => Number(input.value.match(/^\s*(?![1-9]\d*,\d{3}\b)(\d+[.,]?\d*|[.,]\d+)\s*%?\s*$/)?.[1].replace(",", ".")),
    show(value = "") {
      input.value = value;
      if (document.activeElement === input) input.select();
    },
  };
}

function choiceQuestion(question, chosen) {
  const radios = question.choices.map((value) => h("input", { type: "radio", name: question.key, value, autocomplete: "off", onchange: () => chosen(value) }));
  const checked = () => radios.find((radio) => radio.checked);
  const show = (value) => radios.forEach((radio) => (radio.checked = radio.value === value));
  return {
    question,
    element: h("fieldset", {}, h("legend", {}, captionOf(question)), radios.map((radio, i) => h("label", {}, radio, ` ${radio.value}`, h("kbd", { "aria-hidden": true }, `${i + 1}`)))),
    input: () => checked() ?? radios[0],
    isEmpty: () => !checked(),
    value: () => checked().value,
    show,
    // Before the first choice is none at all.
    choose(place) {
      if (place < 0) show(undefined);
      radios[place]?.click();
      radios[place]?.focus();
      return place in radios;
    },
  };
}
