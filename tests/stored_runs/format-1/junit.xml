<?xml version="1.0" encoding="utf-8"?>
<testsuites name="format-1" tests="22" failures="4" errors="0">
  <testsuite name="format-1" tests="22" failures="4" errors="0">
    <properties>
      <property name="run_id" value="20261225-132505-7a7747" />
      <property name="verdict" value="FAIL (a gate failed). Class smoke: bring-up evidence, not publishable." />
    </properties>
    <testcase classname="sim-small.direct.c1" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c1" name="something completed">
      <system-out>25 of 25 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 25 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c1" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c1" name="something completed">
      <system-out>25 of 25 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 25 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c1" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c1" name="something completed">
      <system-out>25 of 25 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 25 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c2" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c2" name="something completed">
      <system-out>16 of 16 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c2" name="error_rate &lt;= 0.1">
      <system-out>0 of 16 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c2" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c2" name="something completed">
      <system-out>16 of 16 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c2" name="error_rate &lt;= 0.1">
      <system-out>0 of 16 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c2" name="point is present">
      <system-out>2 of 2 rounds finished</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c2" name="something completed">
      <system-out>16 of 16 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.cache-breaking.c2" name="error_rate &lt;= 0.1">
      <system-out>0 of 16 requests failed</system-out>
    </testcase>
    <testcase classname="sim-small.buffering.c1" name="ttft_ms.delta (whole interval) &lt;= 20">
      <failure message="it is 32.5028, from 11.1281 to 57.5293" type="recipe" />
    </testcase>
    <testcase classname="sim-small.cache-breaking.c1" name="ttft_ms.delta (whole interval) &lt;= 20">
      <failure message="it is 13.4841, from 5.88841 to 21.3633" type="recipe" />
    </testcase>
    <testcase classname="sim-small.buffering.c2" name="ttft_ms.delta (whole interval) &lt;= 20">
      <failure message="it is 26.5018, from 13.8996 to 40.0096" type="recipe" />
    </testcase>
    <testcase classname="sim-small.cache-breaking.c2" name="ttft_ms.delta (whole interval) &lt;= 20">
      <failure message="it is 17.5333, from 10.3839 to 24.2833" type="recipe" />
    </testcase>
  </testsuite>
</testsuites>
