<?xml version="1.0" encoding="utf-8"?>
<testsuites name="format-2" tests="7" failures="0" errors="0" skipped="0" time="0.0">
  <testsuite name="format-2" tests="7" errors="0" failures="0" skipped="0" time="0">
    <properties>
      <property name="run_id" value="20261231-041014-589d32" />
      <property name="verdict" value="PASS. Class smoke: bring-up evidence, not publishable." />
    </properties>
    <testcase name="point is present" classname="sim-small.direct.c1">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase name="something completed" classname="sim-small.direct.c1">
      <system-out>9 of 9 requests completed with a token</system-out>
    </testcase>
    <testcase name="error_rate &lt;= 0.1" classname="sim-small.direct.c1">
      <system-out>0 of 9 requests failed</system-out>
    </testcase>
    <testcase name="point is present" classname="sim-small.gateway.c1">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase name="something completed" classname="sim-small.gateway.c1">
      <system-out>9 of 9 requests completed with a token</system-out>
    </testcase>
    <testcase name="error_rate &lt;= 0.1" classname="sim-small.gateway.c1">
      <system-out>0 of 9 requests failed</system-out>
    </testcase>
    <testcase name="ttft_ms.delta &lt;= 20" classname="sim-small.gateway.c1">
      <system-out>it is 8.2898</system-out>
    </testcase>
  </testsuite>
</testsuites>
