// What each kind of card holds: a body, and actions that make an answer. An action's `box` is its text field.

import { approval } from "./approval.js";
import { block, linesOf, prose } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, choices, field, textBox, valuesOf } from "./fields.js";
import { mcp } from "./mcp.js";

/** One request that cannot be laid out must not take the other cards with it. */
export function contentOf(item) {
  try {
    return { approval, ask, plan, recovery, mcp, form }[item.question?.kind ?? "form"](item);
  } catch (error) {
    const advice = `This request cannot be shown here (${error.message}). Answer it with: permission-system inbox`;
    return { body: [h("p.error", {}, advice), block(JSON.stringify(item.question ?? item, null, 2))], actions: [] };
  }
}

function ask({ question }) {
  const fields = question.questions.map((item) => [item.id, askField(item)]);
  return {
    body: fields.map(([, { node }]) => node),
    actions: [{ label: "Send answer", key: "y", style: "primary", answer: () => ({ answers: valuesOf(fields) }) }],
  };
}

// An answer is options or text, never both, so each clears the other.
function askField({ text, options, multi }) {
  const picked = choices(
    options.map((option) => [option, option]),
    multi,
  );
  const placeholder = options.length ? "Or write your own answer" : "Your answer";
  const own = textBox({ "aria-label": placeholder, placeholder });
  own.box.addEventListener("input", () => picked.boxes.forEach((box) => (box.checked = false)));
  picked.node.addEventListener("change", () => (own.box.value = ""));
  return {
    node: h("fieldset.field", {}, h("legend.caption", {}, text), options.length > 0 && picked.node, own.node),
    read() {
      const answer = own.read().trim() ? own.read() : [picked.read() ?? []].flat();
      if (answer.length === 0) throw new Incomplete(`Not answered yet: ${text}`);
      return answer;
    },
  };
}

function plan({ question }) {
  const { box, answer } = withFeedback("What should change?");
  return {
    body: block(
      linesOf(question.plan).map((line) => [line, /^#+ /.test(line) ? "b" : "span"]),
      "prose",
    ),
    actions: [
      { label: "Start", key: "y", style: "primary", answer: answer("start_execution") },
      { label: "Drop the plan", key: "n", answer: answer("exit_plan") },
      { label: "Revise", answer: answer("revise_plan"), box },
    ],
  };
}

function recovery({ question }) {
  const { box, answer } = withFeedback("What should it do instead?");
  return {
    body: facts(["Diagnosis", prose(question.diagnosis)], ["Next action", prose(question.nextAction)]),
    actions: [
      { label: "Continue", key: "y", style: "primary", answer: answer("continue") },
      ...(question.offersContinueTask ? [{ label: "Continue the task", answer: answer("continue_task") }] : []),
      { label: "Revise", answer: answer("revise"), box },
    ],
  };
}

function withFeedback(placeholder) {
  const { box, read } = textBox({ "aria-label": "Feedback", placeholder });
  return { box, answer: (action) => () => ({ action, ...(read().trim() && { feedback: read() }) }) };
}

function form({ title, message, fields: described }) {
  const fields = described.map((each) => [
    each.key,
    field({ ...each, preset: each.default, options: each.options.map((option) => [option, option]) }),
  ]);
  return {
    body: [title && h("p.caption", {}, title), prose(message), fields.map(([, { node }]) => node)],
    actions: [
      { label: "Submit", key: "y", style: "primary", answer: () => ({ values: valuesOf(fields) }) },
      { label: "Dismiss", key: "n", answer: () => ({ dismiss: true }) },
    ],
  };
}
