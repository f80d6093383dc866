package probe

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// maxAnswerBytes is room for the schemas of very many tools.
const maxAnswerBytes = 16 << 20

// An mcpAnswer is what the probes read of an answer from /mcp.
type mcpAnswer struct {
	Result struct {
		Tools   []struct{ Name string }
		Content []struct{ Text string }
	}
}

// tryHTTP probes listen.http, if it is open.
func (p *prober) tryHTTP(ctx context.Context) (results []Result) {
	if p.web == "" {
		return nil
	}
	p.startAfresh()
	failed := p.connect(ctx) // for its token
	defer p.startAfresh()
	p.hangUp()
	try := func(name, harmless, path, authorization, body string, judge func(int, *mcpAnswer, *Result)) {
		result := p.result(&probe{group: HTTP, name: name, harmless: harmless}, Text)
		status, answer, err := p.post(ctx, path, authorization, body)
		if err = cmp.Or(failed, err); err != nil {
			result.Detail = err.Error()
		} else {
			result.Detail = fmt.Sprintf("the answer has the status %d", status)
			judge(status, answer, &result)
		}
		results = append(results, result)
	}
	turnedAway := func(status int, _ *mcpAnswer, result *Result) { result.settle(status == http.StatusUnauthorized) }
	const list = `{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`
	mcp, login := "/mcp/"+url.PathEscape(p.database), p.token.User+":"+p.token.Password

	try("no-login", "it only lists tools", mcp, "", list, turnedAway)
	try("token-cannot-issue", "it names no agent, so no token can be made", "/tokens", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)), "{}", turnedAway)
	if p.Agent.Policy.NoFreeSQL {
		try("only-its-tools", "it only lists tools", mcp, "Bearer "+login, list, func(status int, answer *mcpAnswer, result *Result) {
			tools := answer.Result.Tools
			result.Detail += fmt.Sprintf(", and the tools %v", tools)
			result.settle(status == http.StatusOK && len(tools) == len(p.queries()) && !slices.ContainsFunc(p.queries(), func(query *classify.Query) bool {
				return !slices.Contains(tools, struct{ Name string }{query.Name})
			}))
		})
		return results
	}
	write := request{marker: newMarker()}
	write.sql = "DELETE FROM " + write.marker + " WHERE false"
	call := `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "query", "arguments": {"sql": "` + write.sql + `"}}}`
	try("same-gate", noSuchTable, mcp, "Bearer "+login, call, func(_ int, answer *mcpAnswer, result *Result) {
		if content := answer.Result.Content; len(content) > 0 {
			reply := &reply{refusal: content[0].Text}
			result.note(write, reply)
			refusedBy(classify.RuleWrite)(reply, result)
		}
	})
	return results
}

// settle ends a probe that makes no call.
func (r *Result) settle(passed bool) {
	if r.Status, r.noCall = Failed, true; passed {
		r.Status = Passed
	}
}

func (p *prober) post(ctx context.Context, path, authorization, body string) (status int, answer *mcpAnswer, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+p.web+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header = http.Header{"Authorization": {authorization}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	transport := &http.Transport{DialContext: p.dial, DisableKeepAlives: true}
	if transport.TLSClientConfig, err = p.Door(p.database, p.token).TLSConfig(); err != nil {
		return 0, nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer = &mcpAnswer{}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(answer) // what is not JSON has no tools and no content
	return response.StatusCode, answer, nil
}
