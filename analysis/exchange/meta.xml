<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
{% for name, row_type, terms in files %}
{% set tag = "core" if loop.first else "extension" %}
  <{{ tag }} rowType="{{ row_type }}" encoding="UTF-8" fieldsTerminatedBy="\t"
      linesTerminatedBy="\n" fieldsEnclosedBy="&quot;" ignoreHeaderLines="1">
    <files><location>{{ name }}.txt</location></files>
    <{{ "id" if loop.first else "coreid" }} index="0"/>
{% for term in terms if tag == "core" or not term.endswith("/eventID") or name == "occurrence" %}
    <field index="{{ terms.index(term) }}" term="{{ term }}"/>
{% endfor %}
  </{{ tag }}>
{% endfor %}
</archive>
