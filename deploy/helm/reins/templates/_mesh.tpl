{{/*
The members of the mesh, as a YAML list: five services and each pool. A member is its values over
`defaults`, and:

  component    its label, and the end of its objects' names
  service      the name that `reins serve` takes
  path         where its values are, for messages
  pool         its name, if it is a pool
  calls        the services that it calls
  target       HOST:PORT at which others call it
  secretsFor   the words of a secret's `usedBy` that stand for it, if it has secrets
  hasDatabase, embeds, keepsVectors
               what it needs, which decides its settings, its mounts and its egress
*/}}
{{- define "reins.members" -}}
{{- $members := list
  (dict "path" "gateway" "service" "gateway" "calls" (list "runtime" "tool-registry" "memory" "evaluator"))
  (dict "path" "runtime" "service" "runtime" "calls" (list "tool-registry" "memory"))
  (dict "path" "toolRegistry" "service" "tool-registry" "calls" (list "tool-executor"))
  (dict "path" "memory" "service" "memory" "calls" list)
  (dict "path" "evaluator" "service" "evaluator" "calls" (list "runtime" "tool-registry"))
-}}
{{- range $members }}
  {{- $_ := merge . (dict "component" .service "own" (get $.Values .path)) }}
{{- end }}
{{- range $pool, $own := .Values.pools }}
  {{- $members = append $members (dict "path" (print "pools." $pool) "service" "tool-executor" "calls" list
    "component" (print "executor-" $pool) "pool" $pool "own" $own) }}
{{- end }}

{{- $settled := list }}
{{- range $members }}
  {{- $member := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy (.own | default dict)) (omit . "own") }}
  {{- $headless := printf "%s:7443" (include "reins.host" (list $ (print .component "-headless"))) }}
  {{- $builtIn := not (or $member.replacement.image $member.replacement.address) }}
  {{- $settled = append $settled (mergeOverwrite $member (dict
    "target" ($member.replacement.address | default $headless)
    "hasDatabase" (ne .service "tool-executor")
    "secretsFor" (get (dict "runtime" (list "models" "signing") "tool-registry" (list "tools")) .service | default list)
    "embeds" (has .service (list "memory" "tool-registry"))
    "keepsVectors" (and $builtIn (eq .service "memory") (eq $.Values.qdrant.mode "embedded"))
  )) }}
{{- end }}
{{- toYaml $settled }}
{{- end }}

{{/* The members that the chart runs: all but those that are replaced by an address. */}}
{{- define "reins.workloads" -}}
{{- $workloads := list }}
{{- range include "reins.members" . | fromYamlArray }}
  {{- if not .replacement.address }}{{ $workloads = append $workloads . }}{{ end }}
{{- end }}
{{- toYaml $workloads }}
{{- end }}

{{/* Every name and address in the gateway's certificate but its identity, as {names, addresses}. */}}
{{- define "reins.gatewayHosts" -}}
{{- $names := list "localhost" }}
{{- $addresses := list "127.0.0.1" }}
{{- range list "gateway" "gateway-headless" }}
  {{- $name := include "reins.name" (list $ .) }}
  {{- $inNamespace := print $name "." $.Release.Namespace }}
  {{- $names = concat $names (list $name $inNamespace (print $inNamespace ".svc") (include "reins.host" (list $ .))) }}
{{- end }}
{{- range .Values.gateway.hosts }}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}
  {{- else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- toYaml (dict "names" $names "addresses" $addresses) }}
{{- end }}

{{/* ($, member): all that its certificate is valid for, as {names, addresses}. */}}
{{- define "reins.subjects" -}}
{{- $service := (last .).service }}
{{- $hosts := dict "names" list "addresses" list }}
{{- if eq $service "gateway" }}{{ $hosts = include "reins.gatewayHosts" (first .) | fromYaml }}{{ end }}
{{- toYaml (set $hosts "names" (prepend $hosts.names (print $service ".reins.internal"))) }}
{{- end }}
