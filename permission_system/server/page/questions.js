// What each kind of card holds: a body, the actions that make an answer, and any fields, as [key, field].

import { approval } from "./approval.js";
import { block, prose } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, choices, field, framed, namesSecret, textArea, textBox, valuesOf } from "./fields.js";
import { markdown } from "./markdown.js";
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
    fields,
    body: fields.map(([, { node }]) => node),
    actions: [{ label: "Send answer", key: "y", style: "primary", answer: () => ({ answers: valuesOf(fields) }) }],
  };
}

// An answer is options or text. Of one choice and text the later counts, and several choices are put before the text.
function askField({ id, text, options, multi }) {
  const picked = choices(
    options.map((option) => [option, option]),
    multi,
  );
  const placeholder = !options.length ? "Your answer" : multi ? "Add your own answer" : "Or write your own answer";
  const own = textBox({ "aria-label": placeholder, placeholder, "data-secret": namesSecret(`${id} ${text}`) });
  if (!multi) own.box.addEventListener("input", () => picked.boxes.forEach((box) => (box.checked = false)));
  const unsent =
    !multi && h("p.hint.unsent", {}, "The ticked option is sent, not this text. Edit the text to send it.");
  const caption = h("legend.caption", {}, text);
  return framed(h("fieldset.field", {}, caption, options.length > 0 && picked.node, own.node, unsent), () => {
    const ticked = [picked.read() ?? []].flat();
    if (own.read().trim() && (multi || !ticked.length)) return [...ticked, own.read()].join(", ");
    if (!ticked.length) throw new Incomplete(`Not answered yet: ${text}`);
    return ticked;
  });
}

function plan({ question }) {
  const { box, answer } = withFeedback("What should change?");
  return {
    body: markdown(question.plan),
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
  const box = textArea({ "aria-label": "Feedback", placeholder });
  return { box, answer: (action) => () => ({ action, ...(box.value.trim() && { feedback: box.value }) }) };
}

// A field that is left out gets its default, so one that was cleared is sent empty.
function formField(described, request) {
  const { kind, default: preset, options } = described;
  const made = field({ ...described, request, preset, options: options.map((option) => [option, option]) });
  return { ...made, read: () => made.read() ?? (!preset?.length ? undefined : kind === "multiselect" ? [] : "") };
}

function form({ title, message, fields: described }) {
  const fields = described.map((each) => [each.key, formField(each, `${title} ${message}`)]);
  return {
    fields,
    body: [title && h("p.caption", {}, title), prose(message), fields.map(([, { node }]) => node)],
    actions: [
      { label: "Submit", key: "y", style: "primary", answer: () => ({ values: valuesOf(fields) }) },
      { label: "Dismiss", key: "n", answer: () => ({ dismiss: true }) },
    ],
  };
}
