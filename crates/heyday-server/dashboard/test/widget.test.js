// The widget, on a page of another origin, and the dashboard on a live feed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { Server, launch, open, posts } from "./harness.js";

const browser = await launch();
after(() => browser.close());

const MARKUP = "<img/src=x/onerror=alert(1)>";

async function listen(test, answer) {
  const site = createServer(answer).listen(0, "127.0.0.1");
  await once(site, "listening");
  test.after(() => site.close().closeAllConnections());
  return `http://127.0.0.1:${site.address().port}`;
}

/** A site with its own look and a strict policy. It returns once every widget has had its answer. */
async function visit(test, server, ...widgets) {
  const tags = widgets.map((attributes, at) => `<aside id="w${at}"><script src="${server.url}/widget.js" ${attributes} async></script></aside>`);
  const policy = `script-src ${server.url}; connect-src ${server.url}; require-trusted-types-for 'script'`;
  const url = await listen(test, (_, reply) => {
    reply.writeHead(200, { "content-type": "text/html; charset=utf-8", "content-security-policy": policy });
    reply.end(`<body style="font-family: monospace; color: rgb(1, 2, 3)">${tags.join("")}`);
  });
  const [page, faults] = [await browser.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  test.after(async () => {
    await Promise.all([page.close(), server.remove()]);
    assert.deepEqual(faults, []);
  });
  await page.goto(url, { waitUntil: "networkidle" });
  return page;
}

async function fill(server, stream) {
  const all = [...posts(6, "Tea", "https://Example.com/tea?utm_source=a"), ...posts(5, MARKUP, "javascript://example.com/%0Aalert(1)"), ...posts(1, "Secret", "")];
  await server.call(`/v1/posts?stream=${stream}`, all);
  await server.call("/v1/admin/checkpoint", {});
}

test("it shows terms and links as text, in the page's own font and colour", async (test) => {
  const server = await new Server("--public", "posts", "--admin-token", "boss").start();
  await fill(server, "posts");
  const page = await visit(test, server, 'data-title="Now"', 'data-kind="links"', 'data-limit="1" data-search="/find?q={}"', 'data-search="javascript:{}"');
  assert.deepEqual(await page.locator("#w0 li").allTextContents(), ["#Tea 6", `#${MARKUP} 5`]);
  assert.equal(await page.locator("#w0 strong").textContent(), "Now");
  assert.deepEqual(await page.locator("#w0 li").first().evaluate((item) => [getComputedStyle(item).fontFamily, getComputedStyle(item).color]), ["monospace", "rgb(1, 2, 3)"]);
  assert.deepEqual(await page.locator("a").evaluateAll((links) => links.map(({ href }) => href)), ["https://example.com/tea", `${page.url()}find?q=%23Tea`]);
  assert.equal(await page.locator("img").count(), 0);
  assert((await (await fetch(`${server.url}/widget.js`)).arrayBuffer()).byteLength < 3_000);
});

test("it shows nothing of a stream that is not public, even where the page could read it", async (test) => {
  const server = await new Server("--public", "posts", "--cors-origins", "*").start();
  await fill(server, "staff");
  assert((await server.call("/v1/trends?stream=staff")).trends.length > 0);
  const page = await visit(test, server, 'data-stream="staff" data-title="Now"', 'data-stream="staff" data-kind="links"', 'data-stream="none"', "");
  assert.equal(await page.locator("aside > :not(script)").count(), 0);
});

test("its list goes quietly when the server does", async (test) => {
  const server = await new Server("--public", "posts").start();
  await fill(server, "posts");
  const page = await visit(test, server, "");
  // A route turns off the browser's cache, whose clock cannot be set.
  await page.route("**/widget/trends*", (route) => route.continue());
  await page.clock.install();
  await page.reload();
  await page.locator(".heyday").waitFor();
  await server.kill();
  await page.clock.fastForward(61_000);
  await page.locator(".heyday").waitFor({ state: "detached" });
});

test("the dashboard opens on a live feed, and shows its state, its links and its gaps", async (test) => {
  let [stream, isDown] = [undefined, false];
  const url = await listen(test, (_, reply) => {
    if (isDown) return reply.writeHead(503).end();
    (stream = reply.writeHead(200, { "content-type": "text/event-stream" })).write(":)\n");
  });
  const server = await new Server("--from", `mastodon=${url}`).start();
  const page = await open(test, browser, server);
  await page.goto(server.url);
  await page.getByRole("heading", { name: "Waiting for Mastodon" }).waitFor();
  await page.getByText("Live from Mastodon").waitFor();
  const status = { id: "1", visibility: "public", account: { id: "1" }, content: '<p>#Tea <a href="https://example.com/tea">here</a></p>' };
  stream.write(`event: update\ndata: ${JSON.stringify(status)}\n\n`);
  await page.getByRole("link", { name: "#Tea" }).first().waitFor();
  await page.locator("[name=stream]").selectOption({ label: "mastodon: links" });
  await page.getByRole("link", { name: "https://example.com/tea" }).first().click();
  await page.locator('h1 a[href="https://example.com/tea"]').waitFor();

  isDown = true;
  stream.end();
  await page.getByRole("alert").getByText("Mastodon cannot be read: it answered 503").waitFor();
  isDown = false;
  await page.getByRole("link", { name: "Health" }).click();
  await page.getByRole("region", { name: "Feeds" }).getByText(/Live from Mastodon. Mastodon could not replay/).waitFor();
});
