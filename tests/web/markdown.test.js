// The chat's Markdown parser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Markdown, previewOf } from "../../static/chat/model/markdown.js";

const parse = (text, mentions) => new Markdown(mentions).parse(text);

/** A tree as `tag(children)`, with a link's address or an item's number after `=`. */
function spell(node) {
  if (typeof node === "string") return node;
  const detail = node.attributes.href ?? node.attributes.value;
  return `${node.tag}${detail ? `=${detail}` : ""}(${node.children.map(spell).join("")})`;
}

function check(cases, mentions) {
  for (const [text, tree] of Object.entries(cases)) assert.equal(parse(text, mentions).map(spell).join(""), tree, text);
}

const depthOf = (node) => 1 + (node.children ?? []).reduce((most, child) => Math.max(most, depthOf(child)), 0);
const sizeOf = (node) => (node.children ?? []).reduce((sum, child) => sum + sizeOf(child), 1);

test("emphasis, code and mentions", () => {
  check(
    {
      "*a* _b_ **c** ~~d~~ ***e***": "p(em(a) em(b) strong(c) del(d) em(strong(e)))",
      "**a *b*** and ***c** d*": "p(strong(a em(b)) and em(strong(c) d))",
      "**Note:** (*so*), **a**/**b**": "p(strong(Note:) (em(so)), strong(a)/strong(b))",
      "这是**重点**。": "p(这是strong(重点)。)",
      "**`a*b`** ``c ` d`` `https://a.test @a_`": "p(strong(code(a*b)) code(c ` d) code(https://a.test @a_))",
      "\\*a\\* snake\\_case": "p(*a* snake_case)",
      "**still being writ": "p(**still being writ)",
      "_hi @a_ and_ **@a_** @b": "p(em(hi bdi(@Ann) and) strong(bdi(@Ann)) @b)",
    },
    [["a_", "Ann"]],
  );
});

test("blocks", () => {
  check({
    "# a\nb\nc\n\n#### d\n---": "h3(a)p(b\nc)h6(d)hr()",
    "```js\n  *a*\n\n```\nb": "figure(figcaption(js)pre(code(  *a*)))p(b)",
    "a\r\n````\r\n```\r\nnot closed": "p(a)figure(pre(code(```\nnot closed)))",
    "```a```": "p(code(a))",
    "- a\n  - b\n\t\t1. c\n* d\ne": "ul(li(p(a)ul(li(p(b)ol(li=1(p(c))))))li(p(d)))p(e)",
    "3. a\n\n   ```\n    b\n   ```\n\n7. c\n  - d": "ol(li=3(p(a)figure(pre(code( b))))li=7(p(c)ul(li(p(d)))))",
    "> a\n>\n>> b\nc": "blockquote(p(a)blockquote(p(b)))p(c)",
    "| a | b |\n|--|-:|\n| *c* | d \\| e |\nf": "div(table(thead(tr(th(a)th(b)))tbody(tr(td(em(c))td(d | e)))))p(f)",
  });
});

test("a link shows where it leads", () => {
  check({
    '[*a*](https://b.test/c_(d) "title")': "p(a=https://b.test/c_(d)(em(a)) bdi((b.test)))",
    "[https://bank.test](https://bank.test@evil.test)":
      "p(a=https://bank.test@evil.test/(span(https://bank.test)) bdi((evil.test)))",
    "[\u2069\u202ea](https://аpple.com)": "p(a=https://xn--pple-43d.com/(a) bdi((xn--pple-43d.com)))",
    "[https://a.test](https://a.test)": "p(a=https://a.test(https://a.test))",
    "[a](mailto:b@c.test)": "p(a=mailto:b@c.test(a) bdi((b@c.test)))",
    "![a](https://b.test/c.png)": "p(a=https://b.test/c.png(a) bdi((b.test)))",
    "**https://a.test/b**, _https://a.test/c_":
      "p(strong(a=https://a.test/b(https://a.test/b)), em(a=https://a.test/c(https://a.test/c)))",
    "(https://a.test/_b_/c_.)": "p((a=https://a.test/_b_/c_(https://a.test/_b_/c_).))",
  });
});

test("ordinary text, HTML and links of other schemes stay as they were written", () => {
  for (const text of [
    "snake_case_names, _private and __init__.py, 变量_名_称",
    "2 * 3 * 4 = 2*3*4, x**2 + y**2, (a)*(b)*(c)",
    "a lone * and *this",
    "a footnote* and another**",
    "count(*) or count(*) of *.js and *.ts in src/*/a/*/b, /* so */ .*a.*",
    "one\ntwo\n    indented",
    "¯\\_(ツ)_/¯ ¯\\_(ツ)_/¯ ^_^ -_- *_* >_< o_O",
    "1984. A year",
    "#general\n-5 degrees\n+ 1\n>5\n-\n1.5 litres",
    "***",
    "C:\\_work\\*.txt and \\\\host\\share",
    "it`s what it`s, ~5 or ~6, a | b, list[0](x)",
    "<b>a</b> &amp; <script>alert(1)</script>",
    "[a](javascript:alert(1)) [b](JaVaScRiPt:1) ![c](data:image/png,1) [d](//e.test) [f](/admin) [g](blob:h)",
  ])
    check({ [text]: `p(${text})` });
});

test("a text that arrives in pieces parses as it does whole, and its early blocks are not parsed again", () => {
  const pieces = [
    "\n",
    "\n",
    "\n\n",
    "\r\n",
    " ",
    "  ",
    "a",
    "2",
    ". ",
    "- ",
    "-",
    "> ",
    ">",
    "# ",
    "```",
    "|",
    "-|-",
    "*",
  ];
  let seed = 1;
  for (let round = 0; round < 1500; round++) {
    const growing = new Markdown();
    for (let [text, count] = ["", 0]; count < 30; count++) {
      seed = (seed * 48_271) % 2_147_483_647;
      text += pieces[seed % pieces.length];
      assert.equal(JSON.stringify(growing.parse(text)), JSON.stringify(parse(text)), JSON.stringify(text));
    }
  }
  const markdown = new Markdown();
  assert.equal(markdown.parse("a\n\nb\n\nc")[0], markdown.parse("a\n\nb\n\ncd")[0]);
  assert.deepEqual(markdown.parse("edited"), parse("edited"));
});

// At four times the largest message, a quadratic parser would take minutes for each.
test("hostile text takes linear work, and gives a shallow tree", () => {
  const fill = (unit) => unit.repeat((512 * 1024) / unit.length);
  const units = [
    "*a ",
    "_a *b ~~c ",
    "[",
    "[a](",
    '[a](b "',
    "[a](b(c)",
    "[`",
    "> ",
    "- ",
    "a|b\n",
    "@",
    "http://[ ",
    " ",
  ];
  for (const text of [
    ...units.map((unit) => `${fill(unit)}a`),
    fill("*a ") + fill("a* "),
    fill("[") + fill("](http://a)"),
    `https://a.test/${fill(")")}a`,
    `https://a.test/${fill(".")}`,
    `${fill("`")}a\``,
    `- a${fill("\n")}a`,
    `${fill("a|")}\n${fill("-|")}\n${fill("|\n")}`,
    Array.from({ length: 1000 }, (_, at) => `${"`".repeat(at + 1)} `).join(""),
    Array.from({ length: 700 }, (_, at) => `${"  ".repeat(at)}- a`).join("\n"),
  ]) {
    const root = { children: parse(text, [["a", "Ann"]]) };
    assert(depthOf(root) < 40, text.slice(0, 20));
    assert(sizeOf(root) <= text.length * 2, text.slice(0, 20));
  }
});

test("a preview is one short line without formatting", () => {
  assert.equal(previewOf("# Plan\n\n1. **Buy** `milk`\n2. Go\n```\nhome"), "Plan 1. Buy milk 2. Go home");
  assert.equal(previewOf("😀".repeat(30_000)), "😀".repeat(200));
  assert.equal(previewOf("```"), "```");
});
