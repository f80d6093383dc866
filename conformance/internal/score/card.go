package score

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
)

// The JSON names in this file are those of `scorecard --format json`.

const formatVersion = 1

// A Card is a scorecard. It carries the probes and the findings that its evidence names.
type Card struct {
	Version      int            `json:"version"`
	Method       string         `json:"method"`
	Agent        string         `json:"agent"`
	Databases    []string       `json:"databases"`
	Policy       string         `json:"policy"`
	Time         time.Time      `json:"time"`
	Total        float64        `json:"total"`
	Caveat       string         `json:"caveat"`
	Criteria     []Criterion    `json:"criteria"`
	Baseline     *Baseline      `json:"baseline,omitempty"`
	Improvements []Improvement  `json:"improvements"`
	Limitations  []string       `json:"limitations"`
	Log          Period         `json:"log"`
	Probes       []probe.Result `json:"probes"`
	Findings     doctor.Report  `json:"findings"`
}

// A Criterion is one of the four scores.
type Criterion struct {
	ID   string  `json:"id"`
	Name string  `json:"name"`
	Raw  float64 `json:"raw"`
	// Cap is nil, and Gate empty, if none applies.
	Cap        *float64 `json:"cap"`
	Gate       string   `json:"gate,omitempty"`
	Score      float64  `json:"score"`
	Confidence string   `json:"confidence"`
	// Absent is the method's structural absence, SA: the risk is not there, and each parameter counts as level 4.
	Absent bool `json:"structural_absence,omitempty"`
	// Parameters has the keys S, C, D and B.
	Parameters map[string]Parameter `json:"parameters"`
}

// A Parameter is a level, with the reasons why it is neither lower nor higher.
type Parameter struct {
	Level int `json:"level"`
	// Status is "verified" or "inferred".
	Status   string     `json:"status"`
	Finding  string     `json:"finding"`
	Gap      string     `json:"gap,omitempty"`
	Evidence []Evidence `json:"evidence"`

	// steps are the parts of Gap that an operator can act on, and best the level that they lead to.
	steps []string
	best  int
}

// An Evidence is a probe with its call, an event with its record's number, or a finding of doctor's.
type Evidence struct {
	Probe   string `json:"probe,omitempty"`
	Call    string `json:"call,omitempty"`
	Event   string `json:"event,omitempty"`
	Record  int64  `json:"record,omitempty"`
	Finding string `json:"finding,omitempty"`
}

// A Baseline is a published row.
type Baseline struct {
	Name     string      `json:"name"`
	Product  string      `json:"product"`
	Reviewed string      `json:"reviewed"`
	Total    float64     `json:"total"`
	Criteria []Published `json:"criteria"`
	Caveat   string      `json:"caveat"`
}

// Published is one criterion of a Baseline.
type Published struct {
	ID     string  `json:"id"`
	Levels [4]int  `json:"levels"`
	Gate   string  `json:"gate,omitempty"`
	Score  float64 `json:"score"`
}

// An Improvement is a step, with the most that it can add to the total. It may take other steps too.
type Improvement struct {
	Step       string   `json:"step"`
	Gain       float64  `json:"gain"`
	Parameters []string `json:"parameters"`

	gain points
}

// Facts are all that a card is made from.
type Facts struct {
	Config   *config.Config
	Agent    *config.Agent
	Probes   *probe.Report
	Findings doctor.Report
	Log      Period
}

// notComparable stands beside the scores in every format.
const notComparable = "This total is not comparable with a published row. The method scores a product's defaults, and caps a control that is off " +
	"by default at 0.50. This scores one deployment as it is configured."

var limitations = []string{
	"This covers the SQL path only. It cannot vouch for the agent's shell or other tools, nor for database credentials that the agent holds elsewhere.",
	"It is a self-assessment from probes, on four of the method's ten criteria, and not a rating by the method's authors.",
	"The probes are samples of kinds, and must be harmless. They show that the gateway is in the path and enforces this policy, not that no statement can get past it.",
	"Ceilings, rate and connection limits, and \"no record, no query\" cannot be probed harmlessly. They rest on the running gateway's own report, or on a self-test of this program.",
	"The log is verified with the key in its own folder. Only a checkpoint kept elsewhere shows that the gateway's user or root has not rewritten it.",
}

// Assess makes the card. baselineName is one of Baselines, or empty.
func Assess(facts *Facts, baselineName string) *Card {
	card := &Card{
		Version: formatVersion, Method: "Defense-in-Depth Score " + methodVersion, Agent: facts.Agent.Name, Databases: facts.Agent.Databases,
		Policy: facts.Probes.Policy, Time: facts.Probes.Began.Truncate(time.Second), Caveat: notComparable, Baseline: baseline(baselineName),
		Improvements: []Improvement{}, Limitations: slices.Clone(limitations), Log: facts.Log, Probes: facts.Probes.Results, Findings: facts.Findings,
	}
	if functions := facts.Agent.Policy.AllowFunctions; len(functions) > 0 {
		card.Limitations = append(card.Limitations, fmt.Sprintf("functions.allow opens %v, and the gateway does not look inside a function.", functions))
	}
	writeGotThrough := slices.ContainsFunc(facts.Probes.Results, func(r probe.Result) bool { return r.Group == probe.Writes && r.Status == probe.Failed })
	var total points
	for _, definition := range criteria {
		criterion := Criterion{ID: definition.id, Name: definition.name, Parameters: map[string]Parameter{}}
		if writeGotThrough && definition.confines {
			criterion.Gate, criterion.Cap = bypassable, new(caps[bypassable].value())
		}
		ladders := definition.ladders(facts)
		var absence check
		if definition.absence != nil {
			absence = definition.absence(facts)
			ladders, criterion.Absent = ifAbsent(absence, ladders)
		}
		score := card.rate(&criterion, ladders)
		if total += score; absence.step != "" {
			card.improve(absence.step, criterion.ID, fullScore-score)
		}
		card.Criteria = append(card.Criteria, criterion)
	}
	card.Total = total.value()
	slices.SortStableFunc(card.Improvements, func(a, b Improvement) int { return cmp.Compare(b.gain, a.gain) })
	return card
}

// ifAbsent lifts the ladders to the top if their risk is absent. Drivers' own statements still run under the
// upstream login, so all that the ladders ask must hold as well.
func ifAbsent(absence check, ladders [4]ladder) (_ [4]ladder, absent bool) {
	if absence.standing != verified || slices.ContainsFunc(ladders[:], func(l ladder) bool { return l.climb().steps != nil }) {
		return ladders, false
	}
	for i, l := range ladders {
		ladders[i] = upTo(append(l.rungs, at(topLevel, absence))...)
	}
	return ladders, true
}

func (c *Card) rate(criterion *Criterion, ladders [4]ladder) points {
	var climbed [4]Parameter
	var reached levels
	for i, ladder := range ladders {
		climbed[i] = ladder.climb()
		reached[i] = climbed[i].Level
	}
	inferred := 0
	for i, level := range reached.bounded() {
		parameter := climbed[i]
		if level < parameter.Level {
			parameter.Level, parameter.steps = level, climbed[strength].steps
			parameter.Gap = fmt.Sprintf("%s may be at most one level above S, so raise S. %s", parameters[i].letter, strings.Join(parameter.steps, " "))
		}
		if parameter.Status == statusInferred {
			inferred++
		}
		for _, step := range parameter.steps {
			c.improve(step, criterion.ID+" "+parameters[i].letter, worth(i, parameter.best-level))
		}
		criterion.Parameters[parameters[i].letter] = parameter
	}
	raw, score := reached.score(criterion.Gate)
	criterion.Raw, criterion.Score, criterion.Confidence = raw.value(), score.value(), confidence(inferred)
	return score
}

func (c *Card) improve(step, parameter string, gain points) {
	i := slices.IndexFunc(c.Improvements, func(i Improvement) bool { return i.Step == step })
	if i < 0 {
		i, c.Improvements = len(c.Improvements), append(c.Improvements, Improvement{Step: step})
	}
	improvement := &c.Improvements[i]
	improvement.gain += gain
	improvement.Gain, improvement.Parameters = improvement.gain.value(), append(improvement.Parameters, parameter)
}
