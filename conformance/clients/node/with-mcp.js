// The official MCP client, over HTTP. It prints the tools' names, then what each of a few calls gave.
'use strict';
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');

async function main(url, login, placeholder) {
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${login}` } } }));
  // From this list on, the client holds each result to its tool's schema.
  const { tools } = await client.listTools();
  console.log(tools.map((tool) => tool.name).join(' '));
  const calls = tools.some((tool) => tool.name === 'name_of') ? [
    ['name_of', { id: 3, unless: "Zoë's" }],
    ['name_of', { id: 0, unless: '' }],
    ['query', { sql: 'SELECT * FROM orders' }],
  ] : [
    ['list_tables', { contains: 'customers' }],
    ['search_schema', { query: 'customer' }],
    ['describe_table', { table: 'orders' }],
    ['query', { sql: `SELECT count(*), NULL, 'é' FROM customers WHERE id > ${placeholder}`, params: ['0'] }],
    ['query', { sql: 'DELETE FROM orders' }],
  ];
  for (const [name, args] of calls) {
    const result = await client.callTool({ name, arguments: args }).catch((error) => ({ isError: true, content: [{ text: error.message }] }));
    console.log(name, result.isError ? result.content[0].text : JSON.stringify(result.structuredContent));
  }
  await client.close();
}

main(...process.argv.slice(2));
